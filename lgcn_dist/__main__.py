from lgcn_dist.cli import main

main()
