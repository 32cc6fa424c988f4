package datasets

var evalPlusFormat = Format{Name: "evalplus"}
