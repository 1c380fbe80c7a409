"""The book's claims, one file each: trials, a pure judge, and an account of what was measured."""
