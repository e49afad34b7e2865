name: mortality_paper
