"""`python -m aotiserve`: exports a model, scores a file, or runs the server."""

import sys


def main() -> int:
    argv = sys.argv[1:]
    if argv[:1] == ["export"]:
        from aotiserve._hub import command

        return command.main(argv[1:])
    from aotiserve import _launcher

    return _launcher.main(argv)


if __name__ == "__main__":
    sys.exit(main())
