package tune

import (
	"testing"
	"testing/fstest"
)

func TestMemoryLimitIsFoundInEveryCgroupLayout(t *testing.T) {
	for name, test := range map[string]struct {
		cgroup string
		files  map[string]string
		want   int64
	}{
		"v2 with a cgroup namespace": {"0::/\n", map[string]string{"memory.max": "67108864\n"}, 64 << 20},
		"v2 with no limit":           {"0::/\n", map[string]string{"memory.max": "max\n"}, 0},
		"v2 limited by the pod":      {"0::/pod/gate\n", map[string]string{"pod/gate/memory.max": "max\n", "pod/memory.max": "1000\n"}, 1000},
		"v2 lowest wins":             {"0::/pod/gate\n", map[string]string{"pod/gate/memory.max": "500\n", "pod/memory.max": "1000\n"}, 500},
		"v1 mounted at its own root": {"5:cpu:/a\n4:memory:/kubepods/a\n0::/\n", map[string]string{"memory/memory.limit_in_bytes": "4096\n"}, 4096},
		"v1 with no limit":           {"4:memory:/\n", map[string]string{"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 0},
		"no cgroups":                 {"", nil, 0},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(test.cgroup)}}
		for file, text := range test.files {
			root["sys/fs/cgroup/"+file] = &fstest.MapFile{Data: []byte(text)}
		}
		if got, found := memoryLimit(root); found != (test.want != 0) || found && got != test.want {
			t.Errorf("%s: got %d, %t; want %d", name, got, found, test.want)
		}
	}
}
