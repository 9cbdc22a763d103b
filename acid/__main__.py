"""`python -m acid`."""

from acid.cli.main import program

if __name__ == "__main__":
    program()
