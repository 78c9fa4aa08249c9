package pipelines

import (
	"fmt"
	"slices"
	"strings"
)

// item is the value that goes through every pipeline. What an operator makes of an item depends
// only on its key and path, so that a duplicate would have gone the same way as its survivor.
type item struct {
	input, key int
	// path has a digit for each child that led to the item, and a letter for each branch of a Tee.
	path string
	// standsFor has the inputs whose work the item does: its own, and those of its duplicates.
	standsFor set
	// settledWith has the inputs that share its fate, such as the other members of a batch.
	settledWith set
}

func newItem(id int, in input) item {
	return item{input: id, key: in.key, standsFor: only(id), settledWith: only(id)}
}

func (it item) String() string {
	text := strings.TrimSuffix(fmt.Sprintf("%d.%s", it.input, it.path), ".")
	if duplicates := it.standsFor &^ only(it.input); duplicates != 0 {
		text += "+" + duplicates.String()
	}
	return text
}

// mostItems drops some items.
func mostItems(it item) []item {
	if (it.key+len(it.path))%5 == 4 {
		return nil
	}
	return []item{it}
}

// children makes none, one or two items of one.
func children(it item) []item {
	made := make([]item, [keys]int{2, 1, 1, 2, 1, 0}[(it.key+len(it.path))%keys])
	for i := range made {
		made[i] = it
		made[i].path += fmt.Sprint(i)
	}
	return made
}

func routed(it item, branch int) []item {
	if it.key%2 != branch {
		return nil
	}
	return []item{it}
}

func copied(it item, branch int) []item {
	it.path += string(rune('A' + branch))
	return []item{it}
}

// settledTogether returns the members of a batch, each knowing of the others.
func settledTogether(batch []item) []item {
	var all set
	for _, it := range batch {
		all |= it.settledWith
	}
	batch = slices.Clone(batch)
	for i := range batch {
		batch[i].settledWith = all
	}
	return batch
}
