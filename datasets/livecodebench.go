package datasets

var liveCodeBenchFormat = Format{Name: "livecodebench"}
