"""One module for each format. Its `write` fills an empty folder with the files that go beside the path."""
