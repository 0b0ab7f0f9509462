"""MP4, MOV and MKV files, a frame at a time, through PyAV."""
