from redmr.cli import main

main()
