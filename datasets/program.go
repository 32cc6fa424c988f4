package datasets

// Program is code in another language than Python, which is compiled and run together with its tests.
type Program struct {
	Language string
}

// digested returns what goes into a task's Digest.
func (p *Program) digested() []string { return []string{"program", p.Language} }
