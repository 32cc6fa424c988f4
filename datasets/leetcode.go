package datasets

var leetCodeFormat = Format{Name: "leetcode"}
