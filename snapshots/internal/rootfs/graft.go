package rootfs

// Graft makes the folder of that name hold all of another FS, which must not change afterwards.
func (s *FS) Graft(name string, other *FS) error {
	folder, err := s.Stat(name)
	if err != nil {
		return err
	}
	folder.children = other.root.children
	return nil
}
