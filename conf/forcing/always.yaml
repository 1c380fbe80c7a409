name: always
