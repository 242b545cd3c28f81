"""The processes that run quantum chemistry, on this machine or under an executor's workers."""
