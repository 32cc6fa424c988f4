package guest

import "os"

// maxUnseen is how many processes may come and go during the search before one is taken to be running.
const maxUnseen = 1000

// volatile names what a nested cell holds that a copy of the disk would lack, or returns "". With
// onlyJobs it leaves out the processes of commands from before the shell, such as services.
func (c *cell) volatile(onlyJobs bool) string {
	own := pidSet{os.Getpid(): true}
	c.shell.mu.Lock()
	if p := c.shell.process; p != nil {
		own[p.pid] = true
	}
	for _, p := range c.shell.spares {
		own[p.pid] = true
	}
	firstMark := commandMark(c.shell.firstSerial)
	c.shell.mu.Unlock()
	for _, r := range c.residents.Range {
		if onlyJobs { // It waits for its next call.
			own[r.(*resident).pid] = true
		}
	}
	// A process may fork and exit between the listing and the look at it, so list until none is new.
	for table, seen := (processTable{}), -1; len(table) > seen; {
		seen = len(table)
		for _, stat := range table.update(own) {
			isService := stat.mark > firstMark && stat.mark < markCeiling
			if stat.running && (!onlyJobs || !isService) || seen > maxUnseen {
				return "the processes that the policy left running"
			}
		}
	}
	return ""
}
