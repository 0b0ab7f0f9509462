"""Volumes and videos: frames that are restored with the help of their neighbours."""
