{models: []},
