package broker

import (
	"fmt"
	"io"
	"os"
)

// maxSettingsBytes is many times the size of a system's whole bundle of authorities.
const maxSettingsBytes = 4 << 20

// ReadSettings reads a file that a setting names, such as a certificate or a password. It refuses
// one of more than 4 MiB, so that the name of a log or of a device cannot fill the memory.
func ReadSettings(name string) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxSettingsBytes+1))
	if len(data) > maxSettingsBytes {
		return nil, fmt.Errorf("%q is larger than %d MiB, which is too much for a setting; check its name", name, maxSettingsBytes>>20)
	}
	return data, err
}
