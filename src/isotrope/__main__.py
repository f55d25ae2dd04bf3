"""`python -m isotrope`."""

from isotrope._cli import main

if __name__ == "__main__":
    main(prog_name="isotrope")
