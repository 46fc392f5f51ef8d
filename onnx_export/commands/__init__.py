"""One module per subcommand of `gridwarp`, each with `register(subparsers)`."""
