package datasets

var choiceFormat = Format{Name: "choice"}
