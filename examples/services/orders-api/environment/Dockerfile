FROM host
