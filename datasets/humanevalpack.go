package datasets

var humanEvalPackFormat = Format{Name: "humanevalpack"}
