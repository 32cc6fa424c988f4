package datasets

var bigCodeBenchFormat = Format{Name: "bigcodebench"}
