package datasets

var tacoFormat = Format{Name: "taco"}
