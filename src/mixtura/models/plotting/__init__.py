"""Pictures of a mixture. Only `panels` imports Matplotlib."""
