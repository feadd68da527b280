package files

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/rbacgate/rbacgate/internal/pki"
)

// maxFileSize is several times the largest CA bundle in common use.
const maxFileSize = 4 << 20

// Read reads a file of at most 4 MiB, without the UTF-8 byte order mark
// that some editors add.
func Read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFileSize>>20)
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), nil
}

// KeyPair loads a PEM certificate chain and its key, which may share a file.
func KeyPair(certFile, keyFile string) func(ReadFunc) (*tls.Certificate, error) {
	return func(read ReadFunc) (*tls.Certificate, error) {
		cert, err := read(certFile)
		if err != nil {
			return nil, err
		}
		key, err := read(keyFile)
		if err != nil {
			return nil, err
		}
		return pki.ParseKeyPair(cert, key)
	}
}

// ReadBundle reads a file of at least one certificate.
func ReadBundle(file string, read ReadFunc) (pki.Bundle, error) {
	text, err := read(file)
	if err != nil {
		return pki.Bundle{}, err
	}
	return pki.ParseBundle(text)
}

// CertPool loads a bundle of CAs, and logs what it has to leave out of a new
// version. For the first, that is the job of the check of flags.
func CertPool(file string, log *slog.Logger) func(ReadFunc) (*x509.CertPool, error) {
	first := true
	return func(read ReadFunc) (*x509.CertPool, error) {
		bundle, err := ReadBundle(file, read)
		if err == nil && bundle.Warning != nil && !first {
			log.Warn("a CA bundle has faults", "file", file, "error", bundle.Warning)
		}
		first = false
		return bundle.Pool(), err
	}
}

// OptionalAtFirst lets Watch start with the zero value when the first load
// fails. It is loaded once its files are right.
func OptionalAtFirst[T any](load func(ReadFunc) (T, error)) func(ReadFunc) (T, error) {
	first := true
	return func(read ReadFunc) (T, error) {
		value, err := load(read)
		if first && err != nil {
			var zero T
			value, err = zero, nil
		}
		first = false
		return value, err
	}
}
