package datasets

var verlFormat = Format{Name: "verl"}
