#!/usr/bin/env python3
import unittest


class Test(unittest.TestCase):
    def test_nothing(self) -> None:
        pass
