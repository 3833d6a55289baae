package yamlfile

import (
	"maps"
	"slices"
)

// A feature is a key that [Value.Fields] reads, or a word that [Value.OneOf] reads.
// Its path has only such keys: the names that a file defines, and positions in lists, are left out.
type feature struct{ path, key, word string }

// String returns, for example, "grants.how.quota" or "destinations.kind=jwt".
func (f feature) String() string {
	switch {
	case f.word != "":
		return f.path + "=" + f.word
	case f.path == "":
		return f.key
	default:
		return f.path + "." + f.key
	}
}

// note records that a reader accepts a feature here, and whether the file has it.
func (f *File) note(accepted feature, used bool) {
	f.features[accepted] = f.features[accepted] || used
}

// UsedFeatures returns, sorted, the keys and words that were read from the file.
func (f *File) UsedFeatures() []string {
	used := maps.Clone(f.features)
	maps.DeleteFunc(used, func(_ feature, isUsed bool) bool { return !isUsed })
	return featureNames(used)
}

// AcceptedFeatures returns, sorted, the keys and words that the reader would have taken in the places that it read.
func (f *File) AcceptedFeatures() []string { return featureNames(f.features) }

func featureNames(features map[feature]bool) (names []string) {
	for f := range features {
		names = append(names, f.String())
	}
	slices.Sort(names)
	return names
}
