package datasets

// tacoFormat is TACO, which has APPS's fields and its evaluator's rules, and labels of its own.
var tacoFormat = Format{
	Name: "taco", Fields: appsFormat.Fields, Read: readAPPS,
	Recognizes: func(f *Row) bool { return f.has("input_output") && f.First("skill_types", "raw_tags") != "" },
}
