package datasets

var mathFormat = Format{Name: "math"}
