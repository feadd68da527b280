package install

import (
	"slices"
	"testing"
)

func TestEachComponentIsProbedOnAPathOfItsPreset(t *testing.T) {
	t.Parallel()
	for _, c := range allComponents() {
		if !slices.Contains(c.preset.Health, c.healthPath) {
			t.Errorf("%s: the preset %+v does not pass %s on", c.name, c.preset, c.healthPath)
		}
	}
}
