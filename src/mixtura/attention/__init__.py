"""Wake-sleep recurrent attention: the sensor, the networks, and the estimators that train them."""

from mixtura._extras import require

require("torch", extra="torch", purpose="Attention")
