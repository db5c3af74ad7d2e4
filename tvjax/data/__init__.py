"""Reading, fetching and writing tables of series. It needs the extra `study`."""
