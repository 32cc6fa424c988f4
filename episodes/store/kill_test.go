package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/reprise/reprise/episodes"
	"github.com/reprise/reprise/internal/blob"
)

var errKilled = errors.New("killed")

// disk is what the processes of a simulation share. Only one of them runs at a time.
type disk struct {
	objects map[string][]byte
	order   []string            // Keys by time of writing.
	marks   map[string][]string // For each table file, "episode mark" of its rows.
}

// process is one user of the disk. It stops before every operation, until it is told to go on or to die.
type process struct {
	blob.Store
	disk    *disk
	proceed chan bool  // Nil for a process that is never stopped.
	stopped chan bool  // True when the process has ended.
	mu      sync.Mutex // Its goroutines take turns.
	dead    bool
}

func (p *process) gate() error {
	if p.proceed != nil && !p.dead {
		p.stopped <- false
		p.dead = !<-p.proceed
	}
	if p.dead {
		return errKilled
	}
	return nil
}

func (p *process) ReadFile(_ context.Context, key string) ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.gate(); err != nil {
		return nil, err
	}
	if data, ok := p.disk.objects[key]; ok {
		return slices.Clone(data), nil
	}
	return nil, fs.ErrNotExist
}

func (p *process) Exists(_ context.Context, key string) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.gate()
	return p.disk.objects[key] != nil, err
}

func (p *process) Create(_ context.Context, key string, data []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.gate(); err != nil {
		return err
	}
	if p.disk.objects[key] != nil {
		return fs.ErrExist
	}
	return p.disk.put(key, data)
}

func (p *process) Put(_ context.Context, key string, data []byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.gate(); err != nil {
		return err
	}
	return p.disk.put(key, data)
}

func (p *process) List(_ context.Context, prefix string) (entries []blob.Entry, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	err = p.gate()
	for _, key := range p.disk.order {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, blob.Entry{Key: key})
		}
	}
	return entries, err
}

func (p *process) Delete(_ context.Context, keys ...string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, key := range keys {
		if err := p.gate(); err != nil {
			return err
		}
		p.disk.remove(key)
	}
	return nil
}

func (d *disk) remove(key string) {
	delete(d.objects, key)
	delete(d.marks, key)
	d.order = slices.DeleteFunc(d.order, func(k string) bool { return k == key })
}

func (d *disk) put(key string, data []byte) (err error) {
	d.remove(key)
	d.objects[key], d.order = slices.Clone(data), append(d.order, key)
	switch dir, _, _ := strings.Cut(key, "/"); dir {
	case episodesTable.name:
		d.marks[key], err = marks(episodesTable, data, "worker", func(e episodes.Row) string { return e.EpisodeID + " " + e.Worker })
	case stepsTable.name:
		d.marks[key], err = marks(stepsTable, data, "output", func(s episodes.Step) string { return s.EpisodeID + " " + s.Output })
	}
	return err
}

func marks[T any](t table[T], data []byte, column string, mark func(T) string) (list []string, err error) {
	file, err := openParquet(slices.Clone(data))
	if err != nil {
		return nil, err
	}
	rows, err := t.decode(context.Background(), file, []string{"episode_id", column})
	for _, row := range rows {
		list = append(list, mark(row))
	}
	return list, err
}

// glob checks what a reader of all files would see now, and returns each episode's mark.
func (d *disk) glob(t *rapid.T) map[string]string {
	seen, steps := map[string]string{}, map[string]int{}
	for key, rows := range d.marks {
		for _, row := range rows {
			id, mark, _ := strings.Cut(row, " ")
			if strings.HasPrefix(key, stepsTable.name) {
				steps[row]++
			} else if seen[id] != "" {
				t.Fatalf("episode %s is there twice: %v", id, d.marks)
			} else {
				seen[id] = mark
			}
		}
	}
	for id, mark := range seen {
		if steps[id+" "+mark] != 2 {
			t.Fatalf("episode %s has %d steps: %v", id, steps[id+" "+mark], d.marks)
		}
	}
	return seen
}

// simulation keeps, beside the disk, what a correct store must end up with.
type simulation struct {
	disk                 *disk
	partBytes, partWidth int
	running              []*process
	failure              error

	commits int
	claimed map[string]bool
	scored  map[string]string // The mark of each episode's first pass.
	errored map[string]bool
}

func (m *simulation) store(p *process) *Store {
	return &Store{blobs: p, partBytes: m.partBytes, partWidth: m.partWidth}
}

func (m *simulation) direct() *Store { return m.store(&process{disk: m.disk}) }

func (m *simulation) start(work func(*Store, context.Context) (Counts, error)) {
	p := &process{disk: m.disk, proceed: make(chan bool), stopped: make(chan bool)}
	go func() {
		if _, err := work(m.store(p), context.Background()); err != nil && !p.dead {
			m.failure = err
		}
		p.stopped <- true
	}()
	<-p.stopped
	m.running = append(m.running, p)
}

// advance lets a process do one operation, or kills it, and reports whether it has ended.
func (m *simulation) advance(p *process, live bool) bool {
	p.proceed <- live
	ended := <-p.stopped
	if ended {
		m.running = slices.DeleteFunc(m.running, func(q *process) bool { return q == p })
	}
	return ended
}

func (m *simulation) killAll() {
	for len(m.running) > 0 {
		m.advance(m.running[0], false)
	}
}

func (m *simulation) run(t *rapid.T, p *process, operations int) {
	for ended := false; !ended && operations > 0; operations-- {
		ended = m.advance(p, true)
		must(t, m.failure)
		m.disk.glob(t)
	}
}

func (m *simulation) commit(t *rapid.T) {
	m.commits++
	key, mark := fmt.Sprint(rapid.IntRange(0, 9).Draw(t, "key")), fmt.Sprint("commit", m.commits)
	var records []episodes.Record
	taken, clean := m.claimed[key], true
	for _, n := range rapid.SliceOfNDistinct(rapid.IntRange(0, 11), 1, 3, rapid.ID).Draw(t, "episodes") {
		id, verdict := fmt.Sprint("e", n), rapid.SampledFrom([]string{episodes.Pass, episodes.Pass, episodes.Error}).Draw(t, "verdict")
		records = append(records, record(id, verdict, mark))
		switch {
		case taken:
		case verdict == episodes.Error:
			m.errored[id], clean = true, false
		case m.scored[id] == "":
			m.scored[id] = mark
		}
	}
	m.claimed[key] = clean
	must(t, m.direct().Commit(context.Background(), key, records))
	if got, err := m.direct().Committed(context.Background(), key); got != clean || err != nil {
		t.Fatalf("Committed(%s) = %v, %v", key, got, err)
	}
}

func (m *simulation) want() Counts {
	counts := Counts{Pass: len(m.scored)}
	for id := range m.errored {
		if m.scored[id] == "" {
			counts.Error++
		}
	}
	return counts
}

// restart kills everything, then a Finish and a Reopen part of the way, and resumes.
func (m *simulation) restart(t *rapid.T) {
	m.killAll()
	reopen := func(s *Store, ctx context.Context) (Counts, error) { return Counts{}, s.Reopen(ctx) }
	for _, work := range []func(*Store, context.Context) (Counts, error){(*Store).Finish, reopen} {
		m.start(work)
		m.run(t, m.running[0], rapid.IntRange(0, 60).Draw(t, "operations before the kill"))
		m.killAll()
	}
	must(t, m.direct().Reopen(context.Background()))
	clear(m.errored)
}

func (m *simulation) act(t *rapid.T) {
	switch action := rapid.IntRange(0, 19).Draw(t, "action"); {
	case action < 5:
		m.commit(t)
	case action == 5:
		m.restart(t)
	case action == 6:
		if got, err := m.direct().Progress(context.Background()); got != m.want() || err != nil {
			t.Fatalf("Progress = %+v, %v; want %+v", got, err, m.want())
		}
	case action < 10 || len(m.running) == 0:
		m.start((*Store).Flush)
	case action == 10:
		m.advance(m.running[0], false)
	default:
		p := m.running[rapid.IntRange(0, len(m.running)-1).Draw(t, "process")]
		m.run(t, p, rapid.IntRange(1, 30).Draw(t, "operations"))
	}
}

func TestEachEpisodeOnceUnderKillsAndStaleFlushers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := &simulation{
			disk:      &disk{objects: map[string][]byte{}, marks: map[string][]string{}},
			partBytes: rapid.SampledFrom([]int{1, 5000, 1 << 20}).Draw(t, "part size"),
			partWidth: rapid.IntRange(1, 3).Draw(t, "parts at once"),
			claimed:   map[string]bool{}, scored: map[string]string{}, errored: map[string]bool{},
		}
		defer m.killAll()
		for range 40 {
			m.act(t)
		}
		counts, err := m.direct().Finish(context.Background())
		must(t, err)
		for len(m.running) > 0 { // Stale flushers wake up after the end.
			m.run(t, m.running[0], 1)
		}
		seen := m.disk.glob(t)
		if counts != m.want() || len(seen) != counts.Total() {
			t.Fatalf("counts %+v and %d rows, want %+v", counts, len(seen), m.want())
		}
		maps.DeleteFunc(seen, func(id, _ string) bool { return m.errored[id] && m.scored[id] == "" })
		if !maps.Equal(seen, m.scored) {
			t.Fatalf("kept %v, want the first copies %v", seen, m.scored)
		}
		if left, _ := m.direct().listBatches(context.Background(), journalDir); len(left) > 0 {
			t.Fatalf("left in the journal: %v", left)
		}
	})
}
