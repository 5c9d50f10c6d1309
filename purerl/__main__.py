from purerl.cli import main

main()
