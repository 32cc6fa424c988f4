package datasets

var codeContestsFormat = Format{Name: "codecontests"}
