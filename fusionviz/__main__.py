from fusionviz.cli import main

main()
