"""The loops that cut, gate and filter image patches."""
