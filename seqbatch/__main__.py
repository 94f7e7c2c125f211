from seqbatch.cli import main

main()
