package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	pageSize    = "500"
	pageTimeout = time.Minute
)

// List passes every item of a collection to each, and returns the version of
// the one snapshot that all its pages come from.
func List[T any](ctx context.Context, client *Client, path string, each func(*T)) (string, error) {
	var page metav1.ListMeta
	for {
		var err error
		page, err = listPage(ctx, client, withQuery(path, url.Values{"limit": {pageSize}, "continue": {page.Continue}}), each)
		if err != nil || page.Continue == "" {
			return page.ResourceVersion, err
		}
	}
}

// listPage decodes one item at a time, since a page of large objects can be hundreds of megabytes.
func listPage[T any](ctx context.Context, client *Client, path string, each func(*T)) (page metav1.ListMeta, err error) {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	body, err := client.send(ctx, http.MethodGet, path, nil)
	if err != nil {
		return page, err
	}
	defer func() { _ = body.Close() }()
	decoder := json.NewDecoder(body)
	err = eachMember(decoder, func() error {
		switch key, err := decoder.Token(); {
		case err != nil:
			return err
		case key == "metadata":
			return decoder.Decode(&page)
		case key == "items":
			var data json.RawMessage
			return eachMember(decoder, func() error {
				if err := decoder.Decode(&data); err != nil {
					return err
				}
				var item T
				if err := decode(data, &item); err != nil {
					return err
				}
				each(&item)
				return nil
			})
		default:
			return decoder.Decode(new(json.RawMessage))
		}
	})
	return page, err
}

// eachMember calls read for each member of the object or array that comes next.
// Input that stops before the closing bracket is an error, not a shorter list.
func eachMember(decoder *json.Decoder, read func() error) error {
	if opening, err := decoder.Token(); err != nil || opening == nil {
		return err
	}
	for decoder.More() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}

func withQuery(path string, query url.Values) string {
	if strings.Contains(path, "?") {
		return path + "&" + query.Encode()
	}
	return path + "?" + query.Encode()
}
