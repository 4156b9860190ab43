"""`python -m jaxtest`."""

from jaxtest.cli import main

if __name__ == "__main__":
    main()
