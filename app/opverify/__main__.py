from opverify.cli import main

main()
