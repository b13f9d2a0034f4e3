from grove_backends.cli.main import main

main()
