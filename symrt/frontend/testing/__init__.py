"""What `mx.test_utils` offers to the tests of users' programs."""
