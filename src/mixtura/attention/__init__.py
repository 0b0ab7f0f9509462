"""Wake-sleep recurrent attention."""
