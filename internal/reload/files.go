package reload

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"os"

	certutil "k8s.io/client-go/util/cert"
)

// maxFileSize is several times the largest CA bundle in common use.
const maxFileSize = 4 << 20

// ReadFile reads a file of at most 4 MiB, without the UTF-8 byte order mark
// that some editors add.
func ReadFile(path string) ([]byte, error) {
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
		pair, err := tls.X509KeyPair(cert, key)
		return &pair, err
	}
}

// CertPool loads a PEM bundle of at least one CA certificate.
func CertPool(file string) func(ReadFunc) (*x509.CertPool, error) {
	return func(read ReadFunc) (*x509.CertPool, error) {
		bundle, err := read(file)
		if err != nil {
			return nil, err
		}
		return certutil.NewPoolFromBytes(bundle)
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
