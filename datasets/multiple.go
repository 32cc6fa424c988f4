package datasets

var multiPLEFormat = Format{Name: "multipl-e"}
