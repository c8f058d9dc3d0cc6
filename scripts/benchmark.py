"""Time streampca beside its peers and the machine's limit. See --help and --list."""

from bench.command import main

if __name__ == "__main__":
    main()
