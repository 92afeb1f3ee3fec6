"""Where the fits that users pickled earlier look for their `Schema`."""

from symem.data.schema import Schema as Schema
