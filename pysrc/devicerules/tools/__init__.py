"""The `devicerules` command."""
