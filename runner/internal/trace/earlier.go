package trace

import (
	"maps"
	"path"
	"time"
)

// forgetChanged drops what earlier commands wrote unless it is still as they left it. Between two commands
// the policy may have had more turns, in which it was free to change those files, or to make others that got
// their inodes. written lists the files and links that differ from the image now.
func (a Authors) forgetChanged(written []string) {
	if len(a) == 0 {
		return
	}
	intact, folders := map[inode]bool{}, map[string]bool{"/": true}
	for _, name := range written {
		live := lstat(name)
		if live == nil {
			continue
		}
		if by, known := a[live.inode()]; !known || time.Unix(live.Ctim.Unix()).After(by.endedAt.Add(changeSlack)) {
			continue
		}
		intact[live.inode()] = true
		for dir := path.Dir(name); !folders[dir]; dir = path.Dir(dir) {
			if folders[dir] = true; lstat(dir).isDir() {
				intact[lstat(dir).inode()] = true
			}
		}
	}
	maps.DeleteFunc(a, func(file inode, _ author) bool { return !intact[file] })
}
